# The same rules for an agent that you did not write, in front of a server that you did not write:
#   counterfoil mcp --gateway gateway/agent.json --name agency -- node examples/agency/server.js
name: agency

permissions:
  allow: [mcp__agency__get_listing, mcp__agency__read_calendar, mcp__agency__prebook_visit]
  ask: [mcp__agency__confirm_visit, mcp__agency__send_registration_form]
  deny: [mcp__agency__*owner*]

facts:
  listing: { tool: mcp__agency__get_listing, with: { id: args.listing } }

conditions:
  - name: listing-available
    for: mcp__agency__prebook_visit
    require: facts.listing.status == "disponível"
    message: this listing is not available
  - name: contact-is-e164
    for: mcp__agency__prebook_visit
    require: args.contact.matches("^[+][0-9]{8,15}$")
    message: give the contact as + and digits only

limits:
  - name: one-prebooking-a-day
    for: mcp__agency__prebook_visit
    key: args.contact
    max: 1
    window: day
    timezone: America/Sao_Paulo
    message: this contact already has a pre-booking today

approvals:
  - for: [mcp__agency__confirm_visit, mcp__agency__send_registration_form]
    by: [broker]
