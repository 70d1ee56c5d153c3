version: "1"
default: deny
tools:
  read_text_file:
    rate_limit: { max: 1, window: minute }
  write_file:
    action: deny
    reason: This project is read-only.
