// Fits the pages into Airflow's frame. They work without it.

function airflowDocument() {
  try {
    return window.parent !== window ? window.parent.document : null;
  } catch {
    return null;
  }
}

function followTheme() {
  const outer = airflowDocument()?.documentElement;
  if (!outer) return;
  const copy = () => (document.documentElement.dataset.theme = outer.classList.contains("dark") ? "dark" : "light");
  copy();
  new MutationObserver(copy).observe(outer, { attributeFilter: ["class"] });
}

function chosenIn(form) {
  return new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
}

let go = (page, query) => location.assign(query.size ? `${page}?${query}` : page);

followTheme();

// Empty filters stay out of the address.
addEventListener("submit", (event) => {
  if (event.target.method !== "get") return;
  event.preventDefault();
  go(event.target.getAttribute("action"), chosenIn(event.target));
});

addEventListener("change", (event) => {
  if (event.target.matches(".filters select")) event.target.form.requestSubmit();
});

addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (event.target.closest("[data-stay] a") && location.protocol !== "file:") sessionStorage.patchwattScroll = scrollY;
  // A tab is opened by Airflow's page, of which this one is a part: the frame has no tabs of its own.
  const link = event.target.closest("a[data-outside]");
  const outer = airflowDocument();
  if (!link || !outer) return;
  event.preventDefault();
  Object.assign(outer.createElement("a"), { href: link.href, target: "_blank", rel: "noreferrer" }).click();
});

addEventListener("DOMContentLoaded", () => {
  if (location.protocol === "file:" || !sessionStorage.patchwattScroll) return;
  scrollTo(0, Number(sessionStorage.patchwattScroll));
  sessionStorage.removeItem("patchwattScroll");
});
