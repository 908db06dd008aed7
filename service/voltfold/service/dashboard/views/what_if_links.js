// From a study's scenario to the same in What-if.

import { link, written } from "../address.js";
import { referenceOf } from "../parts/catalog.js";
import { criteriaOf } from "../parts/limits.js";

export const startsAtRest = ({ voltages, admittance, history }) =>
  !(voltages || admittance || history);

/** With the study's limits, so that it gives the same verdict. It has no fields for other starts. */
export function whatIfAddress({ request, result }, scenario, state = {}) {
  if (!startsAtRest(scenario) || scenario.parameters) return null;
  return link("what-if", {
    model: referenceOf(result),
    snapshot: scenario.snapshot,
    dispatch: written(scenario.dispatch),
    events: written(scenario.events),
    criteria: written(criteriaOf(request)),
    accept: request.accept_assumed ? "yes" : null,
    mode: request.modes?.after_contingencies ? "yes" : null,
    t_end_s: result.t_end_s,
    ...state,
  });
}
