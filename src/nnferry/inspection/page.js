"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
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

const columnsOf = (graph) => [
  { title: "Layer", value: (box) => box.name, show: String },
  { title: "Type", value: (box) => box.type, show: String },
  { title: "Precision", value: (box) => box.precision, show: String },
  { title: "Params", value: (box) => box.parameters, show: showCount },
  { title: "MACs", value: (box) => box.products, show: showCount },
  ...graph.targets.map((path, index) => ({
    title: "Error ." + path.split(".").pop(), value: (box) => box.errors[index], show: showError,
  })),
];

// One graph's drawing, which can be moved and zoomed

class Pane {
  constructor(graph) {
    this.element = byId("panes").appendChild(byId("pane").content.firstElementChild.cloneNode(true));
    [this.svg, this.view] = this.element.querySelectorAll("svg, g");
    this.element.querySelector("h2").textContent = graph.title;
    this.heaviest = graph.boxes.reduce((most, box) => Math.max(most, box.products ?? 0), 1);
    for (const box of graph.boxes) Object.assign(box, { graph, elements: [] });
    for (const [from, to, bends] of graph.edges) this.drawEdge(graph.boxes[from], graph.boxes[to], bends);
    for (const box of graph.boxes) this.drawBox(box);

    this.svg.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
      else this.move(this.x - event.deltaX, this.y - event.deltaY);
    }, { passive: false });
    this.svg.addEventListener("pointermove", (event) => {
      if (event.buttons) this.move(this.x + event.movementX, this.y + event.movementY);
    });
    const [zoomIn, zoomOut, fit] = this.element.querySelectorAll("button");
    zoomIn.onclick = () => this.zoom(1.4);
    zoomOut.onclick = () => this.zoom(1 / 1.4);
    fit.onclick = () => this.fit();
  }

  move(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale });
    this.view.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  zoom(factor, x = this.svg.clientWidth / 2, y = this.svg.clientHeight / 2) {
    this.move(x - (x - this.x) * factor, y - (y - this.y) * factor, this.scale * factor);
  }

  centreOn([x, y], height = this.svg.clientHeight / 2, scale = 1) {
    this.move(this.svg.clientWidth / 2 - x * scale, height - y * scale, scale);
  }

  fit() {
    const { x, y, width, height } = this.view.getBBox();
    const scale = Math.min(1, this.svg.clientWidth / (width + 40), (this.svg.clientHeight - 80) / (height + 40));
    this.centreOn([x + width / 2, y + height / 2], this.svg.clientHeight / 2 - 20, scale);
  }

  drawEdge(start, end, bends) {
    let [x, y] = [start.at[0], start.at[1] + HEIGHT / 2];
    let d = `M${x} ${y}`;
    const stops = bends.flatMap(([bendX, bendY]) => [[bendX, bendY - HEIGHT / 2], [bendX, bendY + HEIGHT / 2]]);
    for (const [nextX, nextY] of [...stops, [end.at[0], end.at[1] - HEIGHT / 2]]) {
      const middle = (y + nextY) / 2;
      d += `C${x} ${middle} ${nextX} ${middle} ${nextX} ${nextY}`;
      [x, y] = [nextX, nextY];
    }
    const isUnrouted = !bends.length && end.at[1] - start.at[1] > 3 * HEIGHT;
    const path = add(this.view, "path", { d, "stroke-opacity": isUnrouted ? 0.25 : 1 });
    start.elements.push(path);
    end.elements.push(path);
  }

  drawBox(box) {
    const kinds = ["box", box.terminal && "terminal", box.diverges && "diverges"].filter(Boolean).join(" ");
    const group = add(this.view, "g", { class: kinds, transform: `translate(${box.at})` });
    const fill = `hsl(32 95% ${100 - 28 * Math.sqrt((box.products ?? 0) / this.heaviest)}%)`;
    add(group, "rect", { x: -WIDTH / 2, y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: 6, fill });
    const isMode = /^(w\d+|fp16|dynamic|int8)$/.test(box.precision);
    add(group, "text", { y: -3 }, shorten(box.terminal ? box.name : box.type + (isMode ? `, ${box.precision}` : ""), 24));
    add(group, "text", { y: 12 }, shorten(box.tensors[0]?.[1] ?? "", 28));
    group.onclick = () => {
      choose(box);
      box.row?.scrollIntoView({ block: "center" });
    };
    box.elements.push(group);
  }
}

// A layer's twin is the one in the other pane that gives a tensor of the same name.
function twinOf(box) {
  const stem = ([name]) => name.replace(/@.*$/, "");
  const names = new Set(box.tensors.map(stem).filter(Boolean));
  const other = data.graphs.find((graph) => graph !== box.graph && !graph.pane.element.hidden);
  return other?.boxes.find((each) => each.tensors.some((tensor) => names.has(stem(tensor))));
}

function choose(box) {
  const twin = twinOf(box);
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of [...box.elements, ...(twin?.elements ?? [])]) element.classList.add("chosen");
  twin?.graph.pane.centreOn(twin.at);
  const lines = [`${box.name} (${box.type})`, ...box.tensors.map(([name, type]) => `gives ${name} ${type}`)];
  const columns = box.terminal ? [] : columnsOf(box.graph).slice(2);
  const figures = columns.map((column) => [column.title, column.show(column.value(box))]);
  lines.push(figures.filter(([, text]) => text).map((pair) => pair.join(": ")).join("   "));
  byId("details").textContent = lines.join("\n") + (box.diverges ? "\nThe first layer that diverges." : "");
}

// The table

const [head, body] = document.querySelectorAll("thead tr, tbody");
let layers = [];

function addRow(box, columns) {
  box.row = add(body, "tr", { class: box.diverges ? "diverges" : "", title: box.name });
  for (const column of columns) add(box.row, "td", {}, shorten(column.show(column.value(box)), 26));
  box.row.onclick = () => {
    choose(box);
    box.graph.pane.centreOn(box.at);
  };
  box.elements.push(box.row);
}

function sortBy(column) {
  const key = (box) => (column.value(box) === "inf" ? Infinity : (column.value(box) ?? -1));
  const order = column.show === String ? 1 : -1;
  const sorted = column.title === "Layer" ? layers : [...layers].sort((a, b) => order * ((key(a) > key(b)) - (key(a) < key(b))));
  for (const box of sorted) body.appendChild(box.row);
}

function search() {
  const wanted = byId("search").value.toLowerCase();
  for (const box of layers) box.row.hidden = ![box.name, box.type, ...box.tensors].join(" ").toLowerCase().includes(wanted);
}

// The address ends in the number of the graph that is listed. The source's is drawn beside one written graph.
function showGraph() {
  const listed = data.graphs[location.hash.slice(1)] ?? data.graphs[0];
  const position = (byId("graphs").selectedIndex = data.graphs.indexOf(listed));
  data.graphs.forEach((graph, index) => (graph.pane.element.hidden = index > 0 && index !== Math.max(position, 1)));
  for (const graph of data.graphs) if (graph.boxes.length) graph.pane.centreOn(graph.boxes[0].at, 70);

  const columns = columnsOf(listed);
  layers = listed.boxes.filter((box) => !box.terminal);
  head.replaceChildren();
  body.replaceChildren();
  for (const column of columns) add(head, "th", {}, column.title).onclick = () => sortBy(column);
  for (const box of layers) addRow(box, columns);
  search();
  const culprit = layers.find((box) => box.diverges);
  culprit?.row.click();
  culprit?.row.scrollIntoView({ block: "center" });
}

document.title = data.graphs[0].title;
byId("summary").textContent = data.summary.join("\n");
for (const graph of data.graphs) {
  graph.pane = new Pane(graph);
  add(byId("graphs"), "option", {}, graph.title);
}
byId("graphs").hidden = data.graphs.length < 2;
byId("graphs").onchange = ({ target }) => (location.hash = target.selectedIndex);
byId("search").oninput = search;
window.onhashchange = showGraph;
showGraph();
