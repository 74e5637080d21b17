// One cursor for all the plots that show the same span of time.
const cursors = [];
document.addEventListener("pointermove", (event) => {
  cursors.splice(0).forEach((cursor) => cursor.remove());
  const over = event.target.closest?.(".plot[data-span]");
  if (!over) return;
  const box = over.getBoundingClientRect();
  const share = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
  const [from, to] = over.dataset.span.split(" ").map(Number);
  for (const plot of document.querySelectorAll(`.plot[data-span="${over.dataset.span}"]`)) {
    const cursor = plot.appendChild(document.createElement("span"));
    cursor.className = "cursor";
    cursor.style.left = `${100 * share}%`;
    if (plot === over) cursor.textContent = `${(from + share * (to - from)).toFixed(2)} s`;
    cursors.push(cursor);
  }
});
