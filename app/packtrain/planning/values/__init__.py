"""The planner's inputs and outputs: computers, a model, a placement and a plan."""
