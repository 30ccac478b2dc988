"""The texts of small input files that tests in several tiers read."""

WET_GRASS_BIF = """network wet {
}
variable rain {
  type discrete [ 2 ] { no, yes };
}
variable wet {
  type discrete [ 2 ] { no, yes };
}
probability ( rain ) {
  table 0.75, 0.25;
}
probability ( wet | rain ) {
  (no) 0.9, 0.1;
  (yes) 0.0, 1.0;
}
"""
"""A network of two nodes in BIF format, in which rain makes the grass wet."""

EXPERT_SHEET = """expert,node,state,given,lower,q1,median,q3,upper,weight
A,age,,,18,55,64,72,100,1
B,age,,,18,60,70,76,100,3
A,sepsis,yes,older,0,0.1,0.15,0.22,1,1
B,sepsis,yes,older,0,0.12,0.2,0.3,1,1
<b>C</b>,sepsis,yes,older,,0.1,0.2,0.3,1,1
"""
"""Three experts' answers about the `triage` model, as CSV. The last has markup for a name, and no lower limit."""
