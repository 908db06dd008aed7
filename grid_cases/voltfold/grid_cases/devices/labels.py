"""Parameters under the names that an engineer knows, for the dashboard and the command line."""

_LABELS = {
    "inertia_s": "Inertia H (s)",
    "damping_pu": "Damping D (pu)",
    "r_pu": "R (pu)",
    "x_pu": "X (pu)",
    "xd_pu": "Xd (pu)",
    "xq_pu": "Xq (pu)",
    "xd_transient_pu": "X'd (pu)",
    "xq_transient_pu": "X'q (pu)",
    "x_subtransient_pu": "X'' (pu)",
    "x_leakage_pu": "Leakage Xl (pu)",
    "td_transient_s": "T'do (s)",
    "tq_transient_s": "T'qo (s)",
    "td_subtransient_s": "T''do (s)",
    "tq_subtransient_s": "T''qo (s)",
    "saturation_knee_pu": "Saturation knee A (pu)",
    "saturation_gain": "Saturation gain B",
    "saturation_at_1_0": "Saturation S(1.0)",
    "saturation_at_1_2": "Saturation S(1.2)",
    "saturation_e1_pu": "Saturation point E1 (pu)",
    "saturation_at_e1": "Saturation SE(E1)",
    "saturation_e2_pu": "Saturation point E2 (pu)",
    "saturation_at_e2": "Saturation SE(E2)",
    "k_p": "Frequency droop (rad/s per pu)",
    "tau_p_s": "Frequency lag (s)",
    "k_q": "Voltage droop (pu)",
    "tau_q_s": "Voltage lag (s)",
    "transducer_s": "Transducer TR (s)",
    "avr_gain": "Gain KA",
    "amplifier_s": "Amplifier TA (s)",
    "lead_s": "Lead TC (s)",
    "lag_s": "Lag TB (s)",
    "output_min_pu": "VRmin (pu)",
    "output_max_pu": "VRmax (pu)",
    "feedback_gain_s": "Feedback KF (s)",
    "feedback_s": "Feedback TF (s)",
    "exciter_s": "Exciter TE (s)",
    "exciter_constant": "Exciter KE",
    "droop_pu": "Droop R (pu)",
}
_UNITS = "s", "pu"


def label_of(parameter: str) -> str:
    """Of `inertia_s` or `governor.droop_pu`, without the control. Any other name is spelt out."""
    name = parameter.rpartition(".")[2]
    *words, last = name.capitalize().split("_")
    return _LABELS.get(name) or " ".join([*words, f"({last})" if last in _UNITS else last])
