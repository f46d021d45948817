// Ranks documents against a query with BM25, over stems and synonyms.

const STOP_WORDS = new Set(`a about am an and any are at be by can could did do does for from get gets has have
  how i if in is it its me my of on or our s t that the their there they this to us was we what when where which
  who why will with would you your`.split(/\s+/));
const PHRASES = [
  [/artificial intelligence|machine learning|\ba\.i\./g, "ai"],
  [/law enforcement/g, "police"],
  [/\bopt(?:s|ed|ing)?[\s-]out/g, "optout"],
  [/\be-mail/g, "email"],
  [/how long/g, "long keep"],
];
// Readers' words and policies' words for one concept. Model-written.
const SYNONYM_GROUPS = `child children kid minor teen teenager underage age son daughter
  delete deletion erase erasure remove removal wipe destroy forget forgotten
  close cancel terminate deactivate delete
  sell sold sale rent monetize
  share disclose disclosure give recipient
  keep kept retain retention store storage
  data information info detail
  collect collection gather obtain
  secure security protect protection safe safeguard encrypt encryption
  breach hack leak incident
  cookie track tracker pixel beacon
  ad advert advertise advertisement advertiser marketing
  ai llm train
  police government authority court subpoena warrant
  location gps geolocation
  transfer abroad overseas international country
  see access view copy download export
  correct fix rectify rectification amend edit
  change update revise
  contact reach
  complain complaint
  optout unsubscribe stop withdraw choice
  pay payment card billing
  staff employee personnel
  europe eu eea gdpr
  california ccpa cpra`;
const SYNONYM_WEIGHT = 0.7;
const PREFIX_WEIGHT = 0.5;
const MIN_PREFIX_LENGTH = 3;
const MIN_COVERAGE = 0.5; // the share of the query's weight that a document must match
const MIN_RELATIVE_SCORE = 0.2;

function stemWord(word) {
  return word
    .replace(/(?<=..)ie[sd]$/, "y")
    .replace(/(?<=.[^siu])s$/, "")
    .replace(/(?<=[aeiouy].*[^e]|^us)(ing|ed)$/, "")
    .replace(/(?<=..)e$/, "")
    .replace(/(?<=..)([^aeiou\d])\1$/, "$1")
    .replace(/(?<=...)iz$/, "is");
}

function splitWords(text) {
  let folded = text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  for (const [pattern, replacement] of PHRASES) folded = folded.replace(pattern, replacement);
  return folded.match(/[\p{L}\p{N}]+/gu) ?? [];
}

const synonymGroups = SYNONYM_GROUPS.split("\n").map((group) => splitWords(group).map(stemWord));

/** Index `fields`, a list of `[text, weight]`. */
function indexFields(fields) {
  return fields.map(([text, weight]) => {
    const words = splitWords(text);
    return { words, stems: words.map(stemWord), weight };
  });
}

/** Return a function that scores how well one word of a document matches the query's `word`. */
function createMatcher(word, allowPrefix) {
  const stem = stemWord(word);
  const synonyms = new Set(synonymGroups.filter((group) => group.includes(stem)).flat());
  return (otherWord, otherStem) => {
    if (otherStem === stem) return 1;
    if (synonyms.has(otherStem)) return SYNONYM_WEIGHT;
    return allowPrefix && otherWord.startsWith(word) ? PREFIX_WEIGHT : 0;
  };
}

/** Return the `documents` that match `query`, best first. Each has `fields` from `indexFields`. */
function rankDocuments(documents, query) {
  const allWords = splitWords(query);
  const contentWords = allWords.filter((word) => !STOP_WORDS.has(word));
  const words = [...new Set(contentWords.length ? contentWords : allWords)];
  const meanLengths = documents[0]?.fields.map(
    (_, index) => documents.reduce((sum, { fields }) => sum + fields[index].words.length, 1) / documents.length,
  );
  const results = documents.map((document) => ({ document, score: 0, coverage: 0 }));
  let totalWeight = 0;
  for (const word of words) {
    const matchWord = createMatcher(word, word === allWords.at(-1) && word.length >= MIN_PREFIX_LENGTH);
    const scores = documents.map(({ fields }) =>
      fields.reduce((sum, { words, stems, weight }, index) => {
        const frequency = words.reduce((count, other, position) => count + matchWord(other, stems[position]), 0);
        const saturation = frequency + 0.6 + (0.6 * words.length) / meanLengths[index];
        return sum + (weight * frequency) / saturation;
      }, 0),
    );
    const matchCount = scores.filter(Boolean).length;
    const weight = Math.log(1 + documents.length / Math.max(matchCount, 1));
    totalWeight += weight;
    scores.forEach((score, index) => {
      results[index].score += weight * score;
      if (score) results[index].coverage += weight;
    });
  }
  const matches = results.filter(({ score, coverage }) => score && coverage >= MIN_COVERAGE * totalWeight - 1e-9);
  matches.sort((first, second) => second.score - first.score);
  return matches.filter(({ score }) => score >= MIN_RELATIVE_SCORE * matches[0].score).map(({ document }) => document);
}
