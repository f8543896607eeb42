// Keeps the page current by fetching it again. It changes only the nodes that differ, so that focus,
// open details and typed text stay. It changes nothing under a pressed button, or while text is being selected.
const parts = ["main", "#state", "footer"];
let pressed = false;
addEventListener("pointerdown", (event) => (pressed = event.button === 0));
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => setTimeout(() => (pressed = false), 100));

// A selection stays after it has been copied, so it holds the page still only for the time that copying takes.
const copyingTakes = 4000;
let stillUntil = 0;
document.addEventListener("selectionchange", () => (stillUntil = getSelection().isCollapsed ? 0 : performance.now() + copyingTakes));
addEventListener("copy", () => (stillUntil = 0));

// Back would show a form as it was left, with the next page's date. Where Back loads the page anew, autocomplete="off" prevents that.
addEventListener("pageshow", (event) => event.persisted && [...document.forms].forEach((form) => form.reset()));

function sameKind(a, b) {
  return a.nodeName === b.nodeName && a.id === b.id;
}

function patch(was, is) {
  if (was.isEqualNode(is)) return;
  if (was.nodeType !== Node.ELEMENT_NODE) {
    was.nodeValue = is.nodeValue;
    return;
  }
  for (const name of new Set([...was.getAttributeNames(), ...is.getAttributeNames()])) {
    if (name === "open") continue;
    if (!is.hasAttribute(name)) was.removeAttribute(name);
    else if (was.getAttribute(name) !== is.getAttribute(name)) was.setAttribute(name, is.getAttribute(name));
  }
  const unused = [...was.childNodes];
  for (const child of [...is.childNodes]) {
    // Text is matched only in its place, so that it never displaces an element.
    const found = child.nodeType === Node.ELEMENT_NODE ? unused.findIndex((old) => sameKind(old, child)) : unused[0]?.nodeType === child.nodeType ? 0 : -1;
    if (found < 0) {
      was.insertBefore(child, unused[0] ?? null);
      continue;
    }
    for (const gone of unused.splice(0, found)) gone.remove();
    patch(unused.shift(), child);
  }
  for (const gone of unused) gone.remove();
}

// Rows change places, so the focus follows the link's address and not its node.
function keepingFocus(change) {
  const focused = document.activeElement;
  const address = focused?.getAttribute("href");
  const scope = focused?.closest("table")?.id;
  change();
  if (!address || (focused.isConnected && focused.getAttribute("href") === address)) return;
  const links = (document.getElementById(scope) ?? document).querySelectorAll("a[href]");
  [...links].find((link) => link.getAttribute("href") === address)?.focus({ preventScroll: true });
}

async function fetchAgain() {
  try {
    // The address is put together anew, because fetch refuses one that holds a password.
    const response = await fetch(location.origin + location.pathname + location.search, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(8000) });
    // A search that was still adding up may now lead to another page.
    if (response.redirected) location.replace(response.url);
    // The session has ended, or may no longer see this. The page that says so must replace the figures.
    if (response.status === 401 || response.status === 403) location.reload();
    if (response.ok) return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The stale notice says so.
  }
}

async function refresh() {
  if (!document.hidden) {
    const fresh = await fetchAgain();
    const pairs = fresh ? parts.map((part) => [document.querySelector(part), fresh.querySelector(part)]) : [];
    document.getElementById("stale").hidden = Boolean(fresh);
    // A page that was sent while the server was starting lacks some of the parts.
    if (pairs.some(([was, is]) => is && !was)) location.reload();
    else if (!pressed && performance.now() >= stillUntil) keepingFocus(() => pairs.forEach(([was, is]) => is && patch(was, is)));
  }
  schedule();
}

function schedule() {
  setTimeout(refresh, document.querySelector("main[aria-busy]") ? 500 : 2000);
}
schedule();
