# What fails when a 2025-11-25 client reaches the reference server over 2026-07-28.
server:
  # These tools send a request to the client. The modern wire has no way to, so the tools fail inside the
  # server instead of returning `input_required`.
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
