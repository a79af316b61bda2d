// Fetches the page again now and then, and updates its [data-live] parts in place, so that ticked
// boxes, the focus and the scroll position stay as they are.
"use strict";
{
  const MIN_PAUSE_MS = 1500;
  // The server spends at most a tenth of its time on one watcher.
  const PAUSE_PER_MS_TAKEN = 10;
  const GIVE_UP_AFTER_MS = 8000;

  // An element is reused only for the same purpose, so no link or button turns into another's.
  const purpose = (node) =>
    [
      node.nodeName,
      node.dataset?.key,
      node.name,
      node.nodeName === "BUTTON" && node.value,
      node.nodeName === "A" && node.getAttribute("href"),
    ].join();

  const CONTROLS = "a, button, summary, input, tr";
  const pointedAt = () => [...document.querySelectorAll("#content :hover")].pop()?.closest(CONTROLS);

  function update(node, fresh, context) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    } else if (!node.isEqualNode(fresh)) {
      // Whether a traceback is unfolded is the reader's choice.
      const names = new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()]);
      names.delete("open");
      for (const name of names) {
        if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
        else node.removeAttribute(name);
      }
      updateChildren(node, fresh, context);
    }
  }

  // A child that is in use stays, marked as gone. In a bar of buttons all do, and new ones come last.
  function updateChildren(node, fresh, context) {
    const children = [...node.childNodes];
    const unused = new Map(children.map((child) => [purpose(child), []]));
    children.forEach((child) => unused.get(purpose(child)).push(child));
    let wanted = [...fresh.childNodes].map((child) => {
      const twin = unused.get(purpose(child))?.shift();
      if (twin) update(twin, child, context);
      return twin ?? child;
    });
    const inUse = children.filter((child) => context.inUse.some((each) => child.contains(each)));
    const isSteady = inUse.length && node.hasAttribute("data-steady");
    for (const child of isSteady ? children : inUse) {
      if (!wanted.includes(child) && child.nodeType === Node.ELEMENT_NODE && child.type !== "hidden") {
        markAsGone(child, context.goneLabel);
        wanted.splice(children.indexOf(child), 0, child);
      }
    }
    if (isSteady) wanted = [...new Set([...children.filter((c) => wanted.includes(c)), ...wanted])];
    if (wanted.length !== children.length || wanted.some((child, i) => child !== children[i])) {
      // Moving a node would take the focus from it, so the others move around it.
      const fixed = inUse.find((child) => child.contains(document.activeElement)) ?? inUse[0];
      children.filter((child) => !wanted.includes(child)).forEach((child) => child.remove());
      if (!fixed) return node.append(...wanted);
      fixed.before(...wanted.slice(0, wanted.indexOf(fixed)));
      fixed.after(...wanted.slice(wanted.indexOf(fixed) + 1));
    }
  }

  function markAsGone(element, label) {
    element.classList.add("jg-gone");
    element.title = label;
    for (const each of [element, ...element.querySelectorAll("button")]) each.setAttribute("disabled", "");
  }

  // Scroll by as much as the update has moved what is under the pointer, with margins as needed.
  function keepInPlace(element, change) {
    const content = document.getElementById("content") ?? document.body;
    const top = element?.getBoundingClientRect().top;
    change();
    if (!element) return content.removeAttribute("style");
    const moved = () => element.getBoundingClientRect().top - top;
    const grow = (side, pixels) => {
      content.style[side] = `${(parseFloat(content.style[side]) || 0) + pixels}px`;
    };
    scrollBy(0, moved());
    if (moved() > 0.5) {
      grow("marginBottom", moved() + innerHeight);
      scrollBy(0, moved());
    }
    if (moved() < -0.5) grow("marginTop", -moved());
  }

  async function refresh(url, goneLabel) {
    const response = await fetch(url, {
      headers: { "X-Jobgroups-Refresh": "1" },
      redirect: "error",
      signal: AbortSignal.timeout(GIVE_UP_AFTER_MS),
    });
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const pointed = pointedAt();
    const context = { inUse: [pointed, document.activeElement].filter(Boolean), goneLabel };
    keepInPlace(pointed, () => {
      for (const part of document.querySelectorAll("[data-live]")) {
        const fresh = page.querySelector(`[data-live="${part.dataset.live}"]`);
        if (fresh) update(part, fresh, context);
      }
    });
  }

  async function keepFresh(notice) {
    const url = location.pathname + (notice.dataset.refresh || location.search);
    for (let taken = 0; ; ) {
      const pause = Math.max(MIN_PAUSE_MS, Math.min(15000, PAUSE_PER_MS_TAKEN * taken));
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (document.hidden) continue;
      const start = performance.now();
      notice.hidden = await refresh(url, notice.dataset.goneLabel).then(() => true, () => false);
      taken = performance.now() - start;
    }
  }

  document.querySelectorAll("[data-refresh]").forEach(keepFresh);
}
