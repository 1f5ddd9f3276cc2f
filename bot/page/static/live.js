// Keeps the page current by fetching it again, so that the server stays the only renderer.
const EVERY_MS = 2000;
const live = document.getElementById("live");

async function refresh() {
  // Not location.href: fetch refuses a URL that holds credentials.
  const url = location.origin + location.pathname + location.search;
  const response = await fetch(url, { signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const [shown, next] = [document, fresh].map((page) => page.querySelector("main"));
  if (shown.isEqualNode(next) || !getSelection().isCollapsed) return;
  const focused = document.activeElement.getAttribute("href");
  shown.replaceWith(next);
  const links = [...next.querySelectorAll("a")];
  links.find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

function show(text, tone) {
  if (live.textContent !== text) Object.assign(live, { textContent: text, className: `pill ${tone}` });
}

async function follow() {
  if (!document.hidden) {
    await refresh().then(() => show("live", "good"), () => show("offline", "bad"));
  }
  setTimeout(follow, EVERY_MS);
}

show("live", "good");
setTimeout(follow, EVERY_MS);
