// Uses a graph's page as a person would, and leaves the verdict in its title.
const frames = () => [...document.querySelectorAll(".box > rect")];
const named = (name) => frames().findLast((frame) => frame.getAttribute("aria-label") === name);
const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
const panel = () => document.querySelector("aside").textContent;

function expect(holds, what) {
  if (!holds) throw new Error(what);
}

function search(text) {
  const field = document.getElementById("search");
  field.value = text;
  field.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
}

// Each box lies inside its scope and clear of its neighbours, and its text inside it.
function expectTidy() {
  const area = (element) => element.getBoundingClientRect();
  const within = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  for (const frame of frames()) {
    const [group, name, own] = [frame.parentNode, frame.getAttribute("aria-label"), area(frame)];
    const around = group.parentNode.closest(".box")?.firstChild ?? document.querySelector("svg");
    expect(within(own, area(around)), `${name} leaves its scope`);
    for (const text of group.querySelectorAll(":scope > text:not(:empty)")) expect(within(area(text), own), `${name} is too small`);
    for (const other of group.parentNode.querySelectorAll(":scope > .box > rect")) {
      const it = area(other);
      expect(other === frame || it.left >= own.right || it.right <= own.left || it.top >= own.bottom || it.bottom <= own.top,
        `${name} overlaps a neighbour`);
    }
  }
}

try {
  click(document.getElementById("fold"));
  const folded = frames().length;
  click(named("net"));
  expect(frames().length > folded, "a click unfolds");
  expectTidy();
  click(named("net"));
  expect(frames().length === folded, "a second click folds");

  search("net/product");
  expect(named("net/product"), "a search unfolds");
  for (const part of ["MatMul", "float32[2, 2]", "transpose_a: true", "time"]) expect(panel().includes(part), `the panel shows ${part}`);

  const odd = "<" + '/script><b>"x"';
  search("<b>");
  expect(document.getElementById("name").textContent === odd, "the panel shows an odd name whole");
  expect(named(odd).parentNode.textContent.includes('script><b>"x"'), "its box shows it");
  expect(!document.querySelector("b"), "a name makes no element");

  for (let closed; (closed = document.querySelector(".scope:not(.open) > rect"));) click(closed);
  expectTidy();
  document.title = "passed";
} catch (error) {
  document.title = `failed: ${error.message}`;
}
