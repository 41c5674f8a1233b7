// Gradio supplies `element`, `props`, `trigger` and `watch`; app.py supplies `markup`.
const root = element.attachShadow({ mode: "open" });
root.innerHTML = markup;
const find = (selector) => root.querySelector(selector);

// Children become text nodes, so what a visitor typed is never read as HTML.
function make(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child !== null));
  return node;
}
