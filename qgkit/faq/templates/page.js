// Highlights, back links and printing need no script. This adds the search and the copying of links.

const MAX_PASSAGE_RESULTS = 10;
const queryInput = document.getElementById("query");
const resultList = document.getElementById("results");

const getText = (element, selector) => [...element.querySelectorAll(selector)].map((node) => node.textContent).join(" ");
const formatCount = (count, noun) => `${count || "No"} ${noun}${count === 1 ? "" : "s"}`;
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

const entries = [...document.querySelectorAll("article, #unanswered li")].map((element) => ({
  element,
  id: element.id,
  fields: indexFields([
    [element.querySelector("h3")?.textContent ?? element.textContent, 4],
    [getText(element, "blockquote, .summary span"), 1],
    [element.closest(".topic")?.firstElementChild.textContent ?? "", 0.5],
  ]),
}));
const passages = [...document.querySelectorAll(".passage")].map((element) => ({
  element,
  fields: indexFields([[getText(element, "p, li"), 1], [element.dataset.heading.split(" › ").at(-1), 0.5]]),
}));

// Results are copies, so the page that gets printed never changes. An entry's id moves to its copy, so that
// links to it, and the browser's Back button, reach the visible one.
function createEntryResult({ element, id }) {
  if (!id) {
    const result = createElement("div", { className: "result" });
    result.append(createElement("h3", { textContent: element.textContent }), "No answer found in the policy.");
    return result;
  }
  const result = element.cloneNode(true);
  element.removeAttribute("id");
  return result;
}

function createPassageResult({ element }) {
  const result = createElement("div", { className: "result", innerHTML: element.innerHTML });
  result.querySelectorAll(".anchor, .back").forEach((node) => node.remove());
  const { heading } = element.dataset;
  const textContent = `Read it in the policy${heading && `: ${heading}`}`;
  result.append(createElement("a", { className: "source", href: `#${element.id}`, textContent }));
  return result;
}

function updateResults() {
  const query = queryInput.value.trim();
  const entryMatches = rankDocuments(entries, query);
  const passageMatches = rankDocuments(passages, query);
  for (const { element, id } of entries) if (id) element.id = id;
  resultList.replaceChildren(...entryMatches.map(createEntryResult));
  if (passageMatches.length) {
    const suffix = passageMatches.length > MAX_PASSAGE_RESULTS ? `: the best ${MAX_PASSAGE_RESULTS}` : "";
    resultList.append(
      createElement("h2", { textContent: `In the full policy${suffix}` }),
      ...passageMatches.slice(0, MAX_PASSAGE_RESULTS).map(createPassageResult),
    );
  }
  document.body.classList.toggle("searching", Boolean(query));
  document.getElementById("found").textContent =
    query && `${formatCount(entryMatches.length, "answer")} and ${formatCount(passageMatches.length, "passage").toLowerCase()} of the policy found.`;
}

/** End the search if it hides the target of `hash`. */
function revealTarget(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  if (!target || target.getClientRects().length) return;
  queryInput.value = "";
  updateResults();
  target.scrollIntoView();
}

document.getElementById("search").hidden = false;
queryInput.addEventListener("input", updateResults);
addEventListener("hashchange", () => revealTarget(location.hash));
document.addEventListener("click", async ({ target }) => {
  const link = target.closest('a[href^="#"]');
  if (link) revealTarget(link.hash);
  if (!link?.matches(".share") || !navigator.clipboard) return;
  // If the clipboard is not permitted, the address bar still shows the link.
  await navigator.clipboard.writeText(link.href).then(() => (link.textContent = "Link copied"), () => {});
});
