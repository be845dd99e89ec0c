"""Events, observations, and the samplers that condition on them."""
