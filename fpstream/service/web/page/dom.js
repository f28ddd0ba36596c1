// Small helpers for the document. Text from the daemon is only ever set as text.

export const $ = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves an unchanged text alone, so that it can be selected and is not read out again. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Rewrites the children only when the items have changed, so that an open menu stays open. */
export function fill(element, items, childOf) {
  const key = JSON.stringify(items);
  if (element.holds === key) return;
  element.holds = key;
  element.replaceChildren(...items.map(childOf));
}

/** Resolves to whether the user pressed `yes`. */
export function ask(question, yes) {
  const dialog = $("question");
  say($("question-text"), question);
  say($("yes"), yes);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
