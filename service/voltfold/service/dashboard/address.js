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
export function go(address) {
  if (address === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = address;
}

/** A value as JSON, or nothing if it is empty. */
export const written = (value) => JSON.stringify(value ?? {}).replace(/^(\{\}|\[\])$/, "");

/** Notes a change that the view has already made. */
export function remember(changes) {
  const { view, state } = current();
  history.replaceState(null, "", link(view, { ...state, ...changes }));
}
