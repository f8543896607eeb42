// Keeps the page current by fetching it again, and swapping the parts that change.
async function refresh() {
  // A swap would drop whatever the reader has selected.
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh;
    try {
      const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(30000) });
      if (response.ok) fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    } catch {
      // The notice below says so.
    }
    document.getElementById("stale").hidden = Boolean(fresh);
    for (const part of fresh ? ["main", "#state"] : []) {
      const [was, is] = [document, fresh].map((page) => page.querySelector(part));
      if (!was.isEqualNode(is)) was.replaceWith(is);
    }
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
