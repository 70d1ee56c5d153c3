# Looks inside what passes: keeps keys and tokens from the model and from its
# calls, and hides tools whose description looks like an attack.
version: "1"
description: No secrets, no poisoned tools
default: allow
inspect:
  results: redact
  arguments: deny
  definitions: hide
  # Name here the tools whose job is to hand out or store secrets.
  except: []
# A server may ask the user, and may use the client's model only so often.
elicitation: { action: allow }
sampling: { rate_limit: 20/hour }
