# yaml-language-server: $schema=../../docs/policy.schema.json
name: refunds

permissions:
  ask: [refund]

facts:
  ceiling: { value: 10000 }

conditions:
  - name: under-the-ceiling
    for: refund
    require: args.amount > 0 && args.amount <= facts.ceiling

approvals:
  - for: refund
    by: [supervisor]
    expires: 4h
