// Fetches the page again now and then, and updates its [data-live] parts in place, so that ticked
// boxes, the focus and the scroll position stay as they are.
"use strict";
{
  const MIN_PAUSE_MS = 1500;
  // The server spends at most a tenth of its time on one watcher.
  const PAUSE_PER_MS_TAKEN = 10;
  const GIVE_UP_AFTER_MS = 8000;

  // An element is reused only for the same purpose: a focused "Block" never turns into "Cancel".
  const purpose = (node) =>
    [node.nodeName, node.dataset?.key, node.name, node.nodeName === "BUTTON" && node.value].join();

  function update(node, fresh) {
    if (purpose(node) !== purpose(fresh)) {
      node.replaceWith(fresh);
    } else if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    } else if (!node.isEqualNode(fresh)) {
      // Whether a traceback is unfolded is the reader's choice.
      const names = new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()]);
      names.delete("open");
      for (const name of names) {
        if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
        else node.removeAttribute(name);
      }
      if (node.hasAttribute("data-steady")) updateSteadily(node, fresh);
      else updateInOrder(node, fresh);
    }
  }

  function updateInOrder(node, fresh) {
    const children = [...node.childNodes];
    const freshChildren = [...fresh.childNodes];
    children.slice(freshChildren.length).forEach((child) => child.remove());
    freshChildren.forEach((child, i) => (children[i] ? update(children[i], child) : node.append(child)));
  }

  // Nothing that can be clicked may slide under the pointer. So new children come last, and one
  // that has gone keeps its place, disabled, for as long as the pointer or the focus is among them.
  function updateSteadily(node, fresh) {
    const keyed = (parent) => [...parent.querySelectorAll(":scope > [data-key]")];
    const freshByKey = new Map(keyed(fresh).map((child) => [child.dataset.key, child]));
    const isInUse = node.matches(":hover, :focus-within");
    for (const child of keyed(node)) {
      const twin = freshByKey.get(child.dataset.key);
      freshByKey.delete(child.dataset.key);
      if (twin) update(child, twin);
      else if (!isInUse) child.remove();
      else for (const each of [child, ...child.querySelectorAll("button")]) each.setAttribute("disabled", "");
    }
    node.append(...freshByKey.values());
  }

  async function refresh(url) {
    const response = await fetch(url, {
      headers: { "X-Jobgroups-Refresh": "1" },
      redirect: "error",
      signal: AbortSignal.timeout(GIVE_UP_AFTER_MS),
    });
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const fresh = page.querySelector(`[data-live="${part.dataset.live}"]`);
      if (fresh) update(part, fresh);
    }
  }

  async function keepFresh(notice) {
    const url = location.pathname + notice.dataset.refresh;
    for (let taken = 0; ; ) {
      const pause = Math.max(MIN_PAUSE_MS, Math.min(15000, PAUSE_PER_MS_TAKEN * taken));
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (document.hidden) continue;
      const start = performance.now();
      notice.hidden = await refresh(url).then(() => true, () => false);
      taken = performance.now() - start;
    }
  }

  document.querySelectorAll("[data-refresh]").forEach(keepFresh);
}
