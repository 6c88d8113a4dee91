// Keeps the page current, says so loudly when it cannot, and changes its period without leaving it.
import { drawCharts } from "./charts.js";

const POLL_MS = 5000;
const LOST_MS = 20000;
let heardAt = Date.now();
let title = document.title;
let asked = 0; // only the answer to the newest request is shown
let shownQuery = location.search;
let timer;

function setLost(lost) {
  document.body.classList.toggle("lost", lost);
  document.getElementById("lost").hidden = !lost;
  document.title = lost ? "Out of date · Spanward" : title;
}

// Also covers a request that hangs, and a laptop that wakes.
function checkAge() {
  if (Math.abs(Date.now() - heardAt) > LOST_MS) setLost(true);
}

// Changes only what differs, so focus, selection, typing and open cards stay as they are.
function update(part, moved) {
  Idiomorph.morph(document.getElementById(part.id), part, {
    callbacks: {
      beforeNodeRemoved: (node) => node.id !== "outcome",
      beforeNodeMorphed(old, fresh) {
        if (old.id === "refusal" || old.name === "once") return false;
        if (!old.dataset?.chart) return true;
        if (fresh.dataset.chart) Object.assign(old.dataset, fresh.dataset);
        else old.replaceChildren();
        return !fresh.dataset.chart;
      },
      beforeAttributeUpdated(name, element) {
        if (name === "open") return false;
        if (name !== "value" && name !== "selected") return true;
        return element.type === "hidden" || element.tagName === "OPTION" ? name === "value" : moved && element.type === "date";
      },
    },
  });
}

// The address holds the whole view, so it can be shared, and the browser's Back undoes a zoom.
async function refresh(query = location.search) {
  clearTimeout(timer);
  const [number, askedAt] = [++asked, Date.now()];
  const moved = query !== shownQuery;
  const url = new URL(location.pathname + query, location.origin);
  url.searchParams.set("have", moved ? "" : (document.getElementById("past")?.dataset.edition ?? ""));
  document.body.classList.toggle("busy", moved);
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(LOST_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (number !== asked) return;
    // The session has ended, or a fleet has become one bridge.
    if (response.redirected) return location.reload();
    const refusal = document.getElementById("refusal");
    if (refusal && moved) Object.assign(refusal, { hidden: response.status !== 400, textContent: response.status === 400 ? page.querySelector(".card")?.textContent : "" });
    if (response.status === 400 && query !== location.search) return refresh();
    // Whatever else answers, such as a hotel's sign-in page, is not news of the bridge.
    if (!response.ok || !page.getElementById("now")) throw new Error(`the server answered ${response.status}`);
    for (const part of page.querySelectorAll("[data-live]")) update(part, moved);
    if (query !== location.search) history.pushState(null, "", location.pathname + query);
    drawCharts(refresh);
    [heardAt, title, shownQuery] = [askedAt, page.title, query];
    setLost(false);
  } catch {
    if (number !== asked) return;
    setLost(true);
  }
  document.body.classList.remove("busy");
  timer = setTimeout(refresh, POLL_MS);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-period] a, a[data-period]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  refresh(new URL(link.getAttribute("href"), location).search);
});
document.addEventListener("submit", (event) => {
  if (!event.target.closest("[data-period]")) return;
  event.preventDefault();
  refresh(`?${new URLSearchParams(new FormData(event.target))}`);
});
addEventListener("popstate", () => location.search !== shownQuery && refresh());
document.addEventListener("visibilitychange", checkAge);
addEventListener("pageshow", checkAge);
setInterval(checkAge, 1000);
document.body.classList.add("with-scripts");
drawCharts(refresh);
if (location.hash.includes("=")) document.getElementById("past")?.scrollIntoView();
timer = setTimeout(refresh, POLL_MS);
