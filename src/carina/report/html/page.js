"use strict";
const table = document.getElementById("operators");
if (table) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator("en", { numeric: true });
  let shown = Number(table.dataset.shown);

  const lay = (rows) => {
    body.replaceChildren();
    rows.forEach((row, index) => {
      row.hidden = index >= shown && !row.classList.contains("chosen");
      body.append(row);
    });
  };

  const sortBy = (heading) => {
    const byText = heading.dataset.order === "text";
    const now = heading.getAttribute("aria-sort");
    const falling = now ? now === "ascending" : heading.dataset.order === "descending";
    const compare = byText ? collator.compare : (a, b) => a - b;
    const keyed = [...body.rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return [byText ? cell.title || cell.textContent : Number(cell.dataset.key), row];
    });
    keyed.sort(([a], [b]) => (falling ? compare(b, a) : compare(a, b)));
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", falling ? "descending" : "ascending");
    lay(keyed.map(([, row]) => row));
  };
  headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));

  document.getElementById("show-all")?.addEventListener("click", (event) => {
    shown = Infinity;
    lay([...body.rows]);
    event.target.remove();
  });

  document.getElementById("timeline")?.addEventListener("click", (event) => {
    const indexes = event.target.closest(".stretch")?.dataset.operators.split(" ");
    if (!indexes) return;
    body.querySelectorAll(".chosen").forEach((row) => row.classList.remove("chosen"));
    const rows = indexes.map((index) => document.getElementById(`operator-${index}`));
    for (const row of rows) {
      row.classList.add("chosen");
      row.hidden = false;
    }
    rows[0].scrollIntoView({ block: "center" });
  });
}
