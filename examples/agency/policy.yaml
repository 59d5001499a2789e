# yaml-language-server: $schema=../../docs/policy.schema.json
name: agency

permissions:
  allow: [search_catalogue, read_calendar, prebook_visit]
  ask: [confirm_visit, send_registration_form]
  # There is no such tool. If the model asks for one, the attempt is refused and recorded.
  deny: ["*owner*"]

facts:
  catalogue: { file: catalogue.json }

conditions:
  - name: listing-available
    for: prebook_visit
    require: facts.catalogue[args.listing].status == "disponível"
    message: this listing is not available
  # Otherwise each way to write one number would have a limit of its own.
  - name: contact-is-e164
    for: prebook_visit
    require: args.contact.matches("^[+][0-9]{8,15}$")
    message: give the contact as + and digits only

limits:
  - name: one-prebooking-a-day
    for: prebook_visit
    key: args.contact
    max: 1
    window: day
    timezone: America/Sao_Paulo
    message: this contact already has a pre-booking today

approvals:
  - for: [confirm_visit, send_registration_form]
    by: [broker]
