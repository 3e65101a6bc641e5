"""One file for each verb. A verb is a function of a `Model` and a data set, and answers in the user's units."""
