# What Doxygen reads in place of each header.

# It finds no members in a base that is a partial specialisation, so the specialisation becomes the template itself.
/^template <.*, class = Axes<Rank>>$/,+1d
s/^(class \w+)<T, Rank, std::integer_sequence<int, Each\.\.\.>>/\1/
s/^(template <class T, int Rank), int\.\.\. Each>$/\1>/

# Members that take any arguments exist only to give a helpful compile error.
/^  template <class\.\.\. Arguments>$/{
  N
  /const Arguments&\.\.\.( arguments)?\) const \{$/s/^/  \/\/\/ Calling this is a compile error, which says what to use instead.\n/
}

# A comment after a field or an enumerator describes it.
s/^( +[^ /][^(]*[;,]) +\/\/ /\1  \/\/\/< /
