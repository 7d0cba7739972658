// DOM helpers. Text is only ever inserted as text nodes, never as markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tagAndClasses, properties = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.filter(Boolean));
  return node;
}

// Unchanged children are kept, so that the selection and the focus survive a refresh.
export function updateChildren(parent, ...children) {
  const requested = children.filter(Boolean);
  const isUnchanged = (existing, child) =>
    existing === child || (!child.isConnected && existing.isEqualNode(child));
  requested.forEach((child, i) => {
    const existing = parent.children[i];
    if (!existing) parent.append(child);
    else if (!isUnchanged(existing, child)) existing.replaceWith(child);
  });
  while (parent.children.length > requested.length) parent.lastElementChild.remove();
}

// Keeps one view for each key. A view has `root`, `show(item)` and `remove()`.
export class KeyedList {
  #views = new Map();

  constructor(parent, getKey, createView) {
    Object.assign(this, { parent, getKey, createView });
  }

  show(items) {
    const previousViews = this.#views;
    const requested = new Map(items.map((item, i) => [this.getKey(item, i), item]));
    this.#views = new Map();
    for (const [key, view] of previousViews) if (!requested.has(key)) view.remove();
    return [...requested].map(([key, item], i) => {
      const view = previousViews.get(key) ?? this.createView(item);
      this.#views.set(key, view);
      const currentNode = this.parent.children[i] ?? null;
      if (currentNode !== view.root) this.parent.insertBefore(view.root, currentNode);
      view.show(item);
      return view;
    });
  }
}

// Rows are [name, value, severity].
export function createFieldList(rows) {
  const createRow = ([name, value, severity]) =>
    createElement(
      "div",
      {},
      createElement("dt", {}, name),
      createElement(`dd.${severity || ""}`, {}, value),
    );
  return createElement("dl", {}, ...rows.filter(Boolean).map(createRow));
}

export function setMessage(banner, text) {
  banner.hidden = !text;
  if (banner.textContent !== (text || "")) banner.textContent = text || "";
}

export const getColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
