// Keeps the page current, and says so loudly when it cannot.
"use strict";

const POLL_MS = 5000;
const LOST_MS = 20000;
const shown = new Map();
let heardAt = Date.now();
let title = document.title;

function setLost(lost) {
  document.body.classList.toggle("lost", lost);
  document.getElementById("lost").hidden = !lost;
  document.title = lost ? "Out of date · Spanward" : title;
}

// Also covers a request that hangs, and a laptop that wakes.
function checkAge() {
  if (Math.abs(Date.now() - heardAt) > LOST_MS) setLost(true);
}

function replacePart(part) {
  const html = part.outerHTML;
  if (shown.get(part.id) === html) return;
  shown.set(part.id, html);
  for (const details of part.querySelectorAll("details")) {
    details.open = document.getElementById(details.id)?.open ?? details.open;
  }
  document.getElementById(part.id).replaceWith(part);
}

async function poll() {
  const url = new URL(location.pathname + location.search, location.origin);
  url.searchParams.set("have", document.getElementById("past")?.dataset.edition ?? "");
  const askedAt = Date.now();
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(LOST_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // Whatever else answers, such as a hotel's sign-in page, is not news of the bridge.
    if (!response.ok || !page.getElementById("now")) throw new Error(`the server answered ${response.status}`);
    // A fleet of one is shown as that bridge.
    if (response.redirected) return location.assign(new URL(response.url).pathname);
    page.querySelectorAll("[data-live]").forEach(replacePart);
    heardAt = askedAt;
    title = page.title;
    setLost(false);
  } catch {
    setLost(true);
  }
  setTimeout(poll, POLL_MS);
}

for (const part of document.querySelectorAll("[data-live]")) shown.set(part.id, part.outerHTML);
document.addEventListener("visibilitychange", checkAge);
addEventListener("pageshow", checkAge);
setInterval(checkAge, 1000);
setTimeout(poll, POLL_MS);
