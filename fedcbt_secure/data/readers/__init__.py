"""One module for each kind of file. All of them yield `Record`s, and none settles repeats, regions or blanks."""
