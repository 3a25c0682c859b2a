// Makes the page interactive. Its text is readable without any of this.

async function start() {
  document.querySelectorAll(".tabs").forEach(connectTabs);
  for (const code of document.querySelectorAll(".shell code")) code.replaceChildren(...commandParts(code.textContent));
  await loadData();
  const table = report.results ? new CaseTable() : null;
  document.addEventListener("click", ({ target }) => {
    if (target.matches(".copy")) copyBeside(target);
    const link = target.closest("[data-filter]");
    if (link) table.showOnly(link.dataset.filter, link.dataset.value);
  });
  connectDetail();
  document.querySelectorAll("select.searches").forEach(connectSearches);
  for (const node of document.querySelectorAll("[data-chart]")) {
    drawWhenSeen(node, () => CHARTS[node.dataset.chart](Number(node.dataset.index)));
  }
  document.body.dataset.ready = "";
}

start();
