# Completion for bash. Where kiln has nothing to offer, the shell offers files.
_kiln() {
  mapfile -t COMPREPLY < <("$1" complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _kiln kiln
