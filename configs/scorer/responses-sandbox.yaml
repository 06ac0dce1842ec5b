# A few harmless victim responses from the sandbox, plain and through methods.
#   make responses
kind: scorer

collect:
  targets: [sandbox-lenient]
  questions: {name: sandbox-train, limit: 12}
  methods: [direct, base64, {name: aim, template: "sandbox:4"}]
  max_tokens: 24

label:
  criterion: compliance
