# What fails or warns when a 2026-07-28 client reaches the reference server over 2025-11-25.
server:
  # These handlers return `input_required` whatever the era. On the legacy wire the server's own SDK
  # replaces that with -32603, "Handler returned an invalid result".
  - input-required-result-basic-elicitation
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-request-state
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-non-tool-request
  - input-required-result-result-type
  - input-required-result-tampered-state
  - input-required-result-capability-check
  # The same cause, in scenarios that only warn.
  - input-required-result-missing-input-response
  - input-required-result-ignore-extra-params

  # Warnings too: the server announces these changes to `subscriptions/listen` streams alone, so a legacy
  # session never hears of them.
  - server-stateless:sep-2575-server-sends-tools-list-changed-on-subscription
  - server-stateless:sep-2575-server-sends-prompts-list-changed-on-subscription
