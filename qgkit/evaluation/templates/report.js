// Only the examples that have scrolled into view are in the DOM, so that the page opens at once.
const PAGE_SIZE = 50;
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const controls = ["search", "sort", "verdict", "group"].map(getElement);
const [results, list, moreButton] = ["results", "examples", "more"].map(getElement);
const labelsByPassage = data.passages.map((segments) => new Set(segments.map(([, label]) => label).filter(Boolean)));
const labels = [...new Set(labelsByPassage.flatMap((set) => [...set]))];
let matches = [];

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function renderSegment([text, label]) {
  if (!label) return text;
  const mark = createElement("mark", "", text);
  mark.dataset.label = label;
  return mark;
}

function renderQuestion([text, score, violatedRules]) {
  const hasScore = "hasQuestionScores" in list.dataset && score !== null;
  const number = hasScore && createElement("small", "", score > 0 && score < 0.005 ? score.toExponential(0) : score.toFixed(2));
  const verdict = violatedRules.length
    ? createElement("span", "verdict violated", `✗ violates ${violatedRules.map((index) => data.rules[index]).join(", ")}`)
    : data.rules.length && createElement("span", "verdict", "✓ satisfies every rule");
  return createElement("li", "", text, " ", number, " ", verdict);
}

function renderReference([text, type, rowCount]) {
  const item = createElement("li", "", text, " ", rowCount > 1 && createElement("small", "", `×${rowCount} rows`));
  if (type) item.title = type;
  return item;
}

function renderPairs(className, pairs) {
  const items = pairs.map(([name, value]) => createElement("div", "", createElement("dt", "", name), createElement("dd", "", value)));
  return items.length && createElement("dl", className, items);
}

function listFields(example) {
  const groups = example.groups.map((index) => data.groups[index]);
  const isShown = (name) => example.fields.some(([other]) => other === name) || (name === "type" && example.references.length > 1);
  return [...(example.id === null ? [] : [["id", example.id]]), ...example.fields, ...groups.filter(([name]) => !isShown(name))];
}

function renderExample(example) {
  const scores = data.scores.map(({ name }, index) => [name, example.scores[index]?.toFixed(1)]);
  const reason = example.reason ?? (example.questions.length ? "" : "No question.");
  const passage = createElement("p", "", data.passages[example.passage].map(renderSegment));
  const output = [
    createElement("ol", "", example.questions.map(renderQuestion)),
    reason && createElement("p", "quiet", reason),
    renderPairs("scores", scores.filter(([, score]) => score !== undefined)),
    example.references.length && createElement("ul", "", example.references.map(renderReference)),
  ];
  const input = createElement("div", "", passage, renderPairs("fields", listFields(example)));
  return createElement("article", "columns", input, createElement("div", "", output));
}

function getSearchable(example) {
  example.searchable ??= {
    labels: labelsByPassage[example.passage],
    text: foldText(
      [
        data.passages[example.passage].map(([text]) => text).join(""),
        ...[...example.questions, ...example.references].map(([text]) => text),
        ...listFields(example).map(([, value]) => value),
        example.reason ?? "",
      ].join("\0"),
    ),
  };
  return example.searchable;
}

// Splits "kind:name" at its first colon.
function splitValue(value) {
  const [kind, ...rest] = value.split(":");
  return [kind, rest.join(":")];
}

function hasVerdict({ questions }, verdict) {
  const [kind, rule] = splitValue(verdict);
  if (kind === "missing") return !questions.length;
  const violatedRules = questions.flatMap(([, , indices]) => indices);
  if (kind === "satisfies") return questions.length && !violatedRules.length;
  return rule ? violatedRules.includes(data.rules.indexOf(rule)) : violatedRules.length;
}

function sortExamples(examples, order) {
  const [kind, name] = splitValue(order);
  const index = data.scores.findIndex((score) => score.name === name);
  const sign = data.scores[index].sign * (kind === "worst" ? 1 : -1);
  // An example without this score is last in both directions.
  const getKey = ({ scores }) => (scores[index] === null ? Number.MAX_VALUE : sign * scores[index]);
  examples.sort((left, right) => getKey(left) - getKey(right));
}

function appendPage() {
  list.append(...matches.slice(list.childElementCount, list.childElementCount + PAGE_SIZE).map(renderExample));
  moreButton.hidden = list.childElementCount === matches.length;
}

function updateList() {
  const [query, order, verdict, group] = controls.map((control) => control.value);
  const predicates = parseQuery(query, labels);
  matches = data.examples.filter(
    (example) =>
      (!verdict || hasVerdict(example, verdict)) &&
      (!group || example.groups.includes(Number(group))) &&
      predicates.every((predicate) => predicate(getSearchable(example))),
  );
  if (order) sortExamples(matches, order);
  getElement("shown").value = `${matches.length.toLocaleString("en")} of ${data.examples.length.toLocaleString("en")}`;
  list.replaceChildren();
  appendPage();
}

// The controls' values are in the URL's fragment, so Back, a reload and a shared link all restore them.
function restoreState() {
  const state = new URLSearchParams(location.hash.slice(1));
  const hasState = controls.some((control) => state.has(control.id));
  // A link to a section keeps the current values.
  if (!hasState && location.hash && list.hasChildNodes()) return;
  for (const control of controls) {
    control.value = state.get(control.id) ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  updateList();
  if (hasState) results.scrollIntoView();
}

function handleInput() {
  const isScrolledPast = results.getBoundingClientRect().top < 0;
  updateList();
  const isListOffScreen = list.getBoundingClientRect().top > innerHeight * 0.75;
  if (isScrolledPast || isListOffScreen) results.scrollIntoView();
  const state = new URLSearchParams(controls.filter(({ value }) => value).map(({ id, value }) => [id, value]));
  history.replaceState(null, "", `#${state}`);
}

for (const control of controls) control.addEventListener("input", handleInput);
addEventListener("hashchange", restoreState);
moreButton.addEventListener("click", appendPage);
new IntersectionObserver((entries) => entries.at(-1).isIntersecting && appendPage(), { rootMargin: "800px" }).observe(moreButton);
restoreState();
