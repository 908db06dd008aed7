// A grid's buses, branches and units by their ids, and by their names where its file has any.

const joined = (...parts) => parts.filter(Boolean).join(" ");

export function namesOf({ bus_labels = {}, branches = [] } = {}) {
  const byId = new Map(branches.map((branch) => [branch.id, branch]));
  const nameOf = (bus) => (Object.hasOwn(bus_labels, bus) ? bus_labels[bus].name : undefined);
  return {
    bus: (id) => joined(id, nameOf(id) !== id && nameOf(id)),
    unit: (id) => joined(id, nameOf(id.split(":")[0])),
    branch(id) {
      if (!byId.has(id)) return id;
      const { name, from_bus, to_bus } = byId.get(id);
      const ends = [from_bus, to_bus].map((bus) => nameOf(bus) ?? bus);
      return joined(id, name, !id.startsWith(ends.join("-")) && `(${ends.join(" – ")})`);
    },
  };
}

/** Also those behind a step-up transformer. */
export const unitsAt = (grid, bus) =>
  grid.units.filter((unit) =>
    [unit.bus, unit.id.split(":")[0]].some((own) => grid.bus_rows[own] === grid.bus_rows[bus]),
  );
