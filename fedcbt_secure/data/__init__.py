"""From files to subjects.

`reader.read` runs one pipeline. The modules in `readers` turn files into `Record`s, and `regions` chooses the atlas,
hemispheres, regions and views. `scans` tells whose each row is, and of which visit. `join` gives each scan its
phenotypes, `selection` chooses among the scans, and `assembly` makes one subject of each person's.
"""
