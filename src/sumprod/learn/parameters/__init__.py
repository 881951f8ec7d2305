"""Learning the parameters of a given structure: in closed form, or by expectation-maximisation (EM).

Every EM runs in `loop`, and follows the rule of `m_step`. The other modules say which model and which rows.
"""
