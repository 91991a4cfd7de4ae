// docs/attention.md says which members a module of your own may give it.
struct Hooks {};
