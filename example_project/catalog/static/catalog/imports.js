// While an import is unfinished, update the page in place: a reload would drop the keyboard focus.

const INTERVAL_MS = 2000;
const main = document.querySelector("main");

function update(parent, fresh) {
  const parts = [...fresh.children];
  for (const shown of [...parent.children]) {
    if (parts.some((part) => part.id === shown.id)) continue;
    if (shown.contains(document.activeElement)) parent.focus({ preventScroll: true });
    shown.remove();
  }
  parts.forEach((part, index) => {
    const shown = document.getElementById(part.id);
    if (!shown) parent.insertBefore(part, parent.children[index]);
    else if (shown.matches("section")) update(shown, part);
    // A form may hold the focus, and only its CSRF token ever differs.
    else if (!shown.matches("form") && !shown.isEqualNode(part)) shown.replaceWith(part);
  });
}

async function refresh() {
  const response = await fetch(location.pathname);
  // The login or the membership has ended, and the whole page says what to do.
  if (response.redirected || response.status === 403) return location.reload();
  if (!response.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  main.toggleAttribute("data-unfinished", fresh.hasAttribute("data-unfinished"));
  update(main, fresh);
}

while (main.hasAttribute("data-unfinished")) {
  await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  await refresh().catch(console.warn); // The server may be back by the next turn.
}
