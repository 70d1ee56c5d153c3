# Stops an agent that is stuck in a loop. People at work stay well below these numbers.
version: "1"
description: A ceiling on calls, for each user on each server
default: allow
all_tools:
  limits:
    - {counter: burst, max: 300, window: minute, on_deny: Too many calls. Stop and tell the user what you were trying to do.}
    - {counter: daily, max: 20000, window: day}
