// Search ignores case, accents and the shape of apostrophes and quotation marks.
function foldText(text) {
  return text
    .replace(/[’‘ʼ´`]/g, "'")
    .replace(/[“”„]/g, '"')
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase();
}

// Scripts without spaces have no word boundaries, so their terms match anywhere.
const UNSPACED_SCRIPT = /^[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;

function compileTerm(term, isWholeWord) {
  const start = /^[\p{L}\p{N}]/u.test(term) && !UNSPACED_SCRIPT.test(term) ? "(?<![\\p{L}\\p{N}])" : "";
  const body = term.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
  return new RegExp(start + body + (isWholeWord ? "(?![\\p{L}\\p{N}])" : ""), "u");
}

// Returns one predicate for each term of `query`. It takes an object with a folded `text` and a Set of `labels`.
// A word matches at the start of a word. `tag:name`, or a label in capitals, matches only that tag.
function parseQuery(query, labels) {
  const terms = query.match(/["“„][^"“”]+["“”]?|[^\s"“”„]+/g) ?? [];
  return terms.map((term) => {
    const folded = foldText(term);
    const name = folded.replace(/^tag:/, "");
    const label = labels.find((candidate) => foldText(candidate) === name);
    if (label && (name !== folded || term === term.toUpperCase())) return (item) => item.labels.has(label);
    const pattern = compileTerm(folded.replaceAll('"', "").trim(), label !== undefined);
    return (item) => item.labels.has(label) || pattern.test(item.text);
  });
}
