"""What a circuit says about causes: the claim that its arrows are causal, interventions and sensitivities."""
