// A view's whole state is in its address, so that every view can be shared as a link.

export function link(view, state = {}) {
  const given = Object.entries(state).filter(([, value]) => value != null && value !== "");
  return `#/${view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view, state: Object.fromEntries(new URLSearchParams(query)) };
}

/** Shows that view afresh, even if the address is the same. */
export function go(view, state) {
  if (link(view, state) === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = link(view, state);
}

/** Notes a change that the view has already made. */
export function remember(changes) {
  const { view, state } = current();
  history.replaceState(null, "", link(view, { ...state, ...changes }));
}
