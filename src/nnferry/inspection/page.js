"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const graph = byId("graph");
const WIDTH = 164, HEIGHT = 40;

function add(parent, tag, attributes = {}, text = "") {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return parent.appendChild(child);
}

const shorten = (text, most) => (text.length > most ? "…" + text.slice(1 - most) : text);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const showCount = (count) => (count === null ? "?" : count ? compact.format(count).replace("B", "G") : "");
const showError = (error) => (typeof error === "number" ? error.toExponential(1) : (error ?? ""));

const columns = [
  { title: "Layer", value: (box) => box.name, show: String },
  { title: "Type", value: (box) => box.type, show: String },
  { title: "Params", value: (box) => box.parameters, show: showCount },
  { title: "MACs", value: (box) => box.products, show: showCount },
  ...data.targets.map((path, index) => ({
    title: "Error ." + path.split(".").pop(), value: (box) => box.errors[index], show: showError,
  })),
];

// The view

const view = { x: 0, y: 0, scale: 1 };

function moveView(x, y, scale = view.scale) {
  Object.assign(view, { x, y, scale });
  byId("view").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

function zoom(factor, x = graph.clientWidth / 2, y = graph.clientHeight / 2) {
  moveView(x - (x - view.x) * factor, y - (y - view.y) * factor, view.scale * factor);
}

function centreOn([x, y], height = graph.clientHeight / 2, scale = 1) {
  moveView(graph.clientWidth / 2 - x * scale, height - y * scale, scale);
}

function fit() {
  const { x, y, width, height } = byId("view").getBBox();
  const scale = Math.min(1, graph.clientWidth / (width + 40), (graph.clientHeight - 80) / (height + 40));
  centreOn([x + width / 2, y + height / 2], graph.clientHeight / 2 - 20, scale);
}

graph.addEventListener("wheel", (event) => {
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
  else moveView(view.x - event.deltaX, view.y - event.deltaY);
}, { passive: false });
graph.addEventListener("pointermove", (event) => {
  if (event.buttons) moveView(view.x + event.movementX, view.y + event.movementY);
});
byId("zoom-in").onclick = () => zoom(1.4);
byId("zoom-out").onclick = () => zoom(1 / 1.4);
byId("fit").onclick = fit;

// The drawing

function choose(box) {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of box.elements) element.classList.add("chosen");
  const lines = [`${box.name} (${box.type})`, ...box.tensors.map(([name, type]) => `gives ${name} ${type}`)];
  const figures = box.terminal ? [] : columns.slice(2).map((column) => [column.title, column.show(column.value(box))]);
  lines.push(figures.filter(([, text]) => text).map((pair) => pair.join(": ")).join("   "));
  byId("details").textContent = lines.join("\n") + (box.diverges ? "\nThe first layer that diverges." : "");
}

function drawEdge([from, to, bends]) {
  const [start, end] = [data.boxes[from], data.boxes[to]];
  let [x, y] = [start.at[0], start.at[1] + HEIGHT / 2];
  let d = `M${x} ${y}`;
  const stops = bends.flatMap(([bendX, bendY]) => [[bendX, bendY - HEIGHT / 2], [bendX, bendY + HEIGHT / 2]]);
  for (const [nextX, nextY] of [...stops, [end.at[0], end.at[1] - HEIGHT / 2]]) {
    const middle = (y + nextY) / 2;
    d += `C${x} ${middle} ${nextX} ${middle} ${nextX} ${nextY}`;
    [x, y] = [nextX, nextY];
  }
  const isUnrouted = !bends.length && end.at[1] - start.at[1] > 3 * HEIGHT;
  const path = add(byId("view"), "path", { d, "stroke-opacity": isUnrouted ? 0.25 : 1 });
  start.elements.push(path);
  end.elements.push(path);
}

const heaviest = data.boxes.reduce((most, box) => Math.max(most, box.products ?? 0), 1);

function drawBox(box) {
  const kinds = ["box", box.terminal && "terminal", box.diverges && "diverges"].filter(Boolean).join(" ");
  const group = add(byId("view"), "g", { class: kinds, transform: `translate(${box.at})` });
  const fill = `hsl(32 95% ${100 - 28 * Math.sqrt((box.products ?? 0) / heaviest)}%)`;
  add(group, "rect", { x: -WIDTH / 2, y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: 6, fill });
  add(group, "text", { y: -3 }, shorten(box.terminal ? box.name : box.type, 20));
  add(group, "text", { y: 12 }, shorten(box.tensors[0]?.[1] ?? "", 28));
  group.onclick = () => {
    choose(box);
    box.row?.scrollIntoView({ block: "center" });
  };
  box.elements.push(group);
}

// The table

const layers = data.boxes.filter((box) => !box.terminal);
const body = document.querySelector("tbody");

function addRow(box) {
  box.row = add(body, "tr", { class: box.diverges ? "diverges" : "", title: box.name });
  for (const column of columns) add(box.row, "td", {}, shorten(column.show(column.value(box)), 26));
  box.row.onclick = () => {
    choose(box);
    centreOn(box.at);
  };
  box.elements.push(box.row);
}

function sortBy(column) {
  const key = (box) => (column.value(box) === "inf" ? Infinity : (column.value(box) ?? -1));
  const order = column.show === String ? 1 : -1;
  const sorted = column === columns[0] ? layers : [...layers].sort((a, b) => order * ((key(a) > key(b)) - (key(a) < key(b))));
  for (const box of sorted) body.appendChild(box.row);
}

byId("search").oninput = ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const box of layers) box.row.hidden = ![box.name, box.type, ...box.tensors].join(" ").toLowerCase().includes(wanted);
};

document.title = data.title;
byId("summary").textContent = data.summary.join("\n");
for (const box of data.boxes) box.elements = [];
data.edges.forEach(drawEdge);
data.boxes.forEach(drawBox);
layers.forEach(addRow);
for (const column of columns) add(document.querySelector("thead tr"), "th", {}, column.title).onclick = () => sortBy(column);
const culprit = layers.find((box) => box.diverges);
if (culprit) culprit.row.click();
else if (data.boxes.length) centreOn(data.boxes[0].at, 50);
culprit?.row.scrollIntoView({ block: "center" });
