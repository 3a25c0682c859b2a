"""The tuner, which searches for each case's fastest kernel. docs/tuning.md describes it.

The code uses these words:

- A candidate is a backend, an implementation and a config. The default is the one that an untuned program runs.
- A race times several candidates of one case, its entrants, in turns. The incumbents are the entrants that have
  raced before. A wave is the set of races that the engine is given at once.
- The anchor is an entrant of every search race, at first the default. It puts the times of different races on
  one scale.
- The challenger is the candidate that the search chose. It becomes the winner if it also beats the default in
  fresh processes, in races that are called confirmations.
"""
