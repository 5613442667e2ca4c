// The address holds the view and the open panel, so that Back, a reload and a shared link all show what they should.

const address = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");

/** Sets these keys, and drops those that have no value. `isStep` makes it a step that Back undoes. */
function setAddress(keys, isStep) {
  const next = address();
  for (const [key, value] of Object.entries(keys)) {
    if (value == null || value === "" || value === false) next.delete(key);
    else next.set(key, value);
  }
  if (String(next) === String(address())) return;
  // A page inside another, as some CI systems show it, may not change its address.
  try {
    history[isStep ? "pushState" : "replaceState"](null, "", `#${next}`);
  } catch {}
}
