// The page is ordinary forms. This adds keyboard shortcuts, the policy filter, and autosave for text fields.

const editor = document.getElementById("editor");
const saveStatus = document.getElementById("save-status");
const filterInput = document.getElementById("filter");
const TEXT_FIELD = 'input:not([type="radio"], [type="checkbox"]), textarea';
let isDirty = false;
let pendingSave = null;

function sendAutosave() {
  const body = new URLSearchParams([...new FormData(editor), ["action", "autosave"]]);
  isDirty = false;
  // `keepalive` completes the request even if the tab closes.
  return fetch(location.pathname, { method: "POST", body, keepalive: true });
}

async function saveFields() {
  const response = await sendAutosave().catch(() => null);
  if (response?.ok) editor.elements.version.value = (await response.json()).version;
  else isDirty = true;
  saveStatus.classList.toggle("failed", !response?.ok);
  saveStatus.textContent = response?.ok ? "Saved" : "Not saved";
  // A normal submission shows the server's reason, with the text that was typed.
  if (response && !response.ok) editor.requestSubmit(editor.querySelector('[value="save"]'));
}

/** Delay `event` until the autosave in progress has finished, and then repeat it with `repeat`. */
function deferUntilSaved(event, repeat) {
  if (!pendingSave) return false;
  event.preventDefault();
  pendingSave.then(() => isDirty || setTimeout(repeat));
  return true;
}

editor.addEventListener("input", () => (isDirty = true));
editor.addEventListener("change", () => {
  const save = Promise.resolve(pendingSave).then(saveFields).finally(() => {
    if (pendingSave === save) pendingSave = null;
  });
  pendingSave = save;
});
addEventListener("pagehide", () => isDirty && sendAutosave());
addEventListener("beforeunload", (event) => isDirty && saveStatus.matches(".failed") && event.preventDefault());

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (!saveStatus.matches(".failed") && deferUntilSaved(event, () => form.requestSubmit(submitter))) return;
  if (form === editor) isDirty = false;
  if (submitter?.value === "find_candidates") saveStatus.textContent = "Running the models…";
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link) deferUntilSaved(event, () => link.click());
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (event.target.matches(TEXT_FIELD)) {
    if (event.target === filterInput && ["Enter", "ArrowDown"].includes(event.key)) {
      const sentence = [...document.querySelectorAll(".passage label")].find(matchesFilter)?.control;
      sentence?.click();
      sentence?.focus();
      event.preventDefault();
    }
    if (event.key === "Escape") document.querySelector("main").focus();
    return;
  }
  const shortcut = event.shiftKey && /^[A-Z]$/.test(event.key) ? `Shift+${event.key}` : event.key;
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(shortcut)}"]`);
  if (!control) return;
  event.preventDefault();
  if (control.matches(TEXT_FIELD)) control.focus();
  else control.click();
});

function matchesFilter(element) {
  const text = element.textContent.toLowerCase();
  return filterInput.value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

filterInput.addEventListener("input", () => {
  for (const passage of document.querySelectorAll(".passage")) passage.hidden = !matchesFilter(passage);
});

for (const time of document.querySelectorAll("time")) time.textContent = new Date(time.textContent).toLocaleString();
if (matchMedia("(width >= 60rem)").matches) {
  document.querySelector("nav [aria-current]").scrollIntoView({ block: "nearest" });
  document.querySelector("aside mark")?.scrollIntoView({ block: "center" });
}
