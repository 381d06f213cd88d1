"""`vmap`. The function runs on one example, and an observer repeats each of its steps for the whole batch.

- `mapping.py` takes the arguments apart, decides on the runs, and puts the results together;
- `run.py` is that observer;
- `twins.py` holds the batch of each array;
- `rules.py` does a primitive's call for a batch, and `looping.py` any other call.

The example is a real one, so a run that meets what it cannot batch drops the others and goes on.
"""
