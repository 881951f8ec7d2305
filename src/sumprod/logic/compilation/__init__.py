"""Knowledge compilation: from a formula, as `gates`, to a smooth d-DNNF, by way of a decision diagram or an SDD."""
