"""The Top-Down analysis of Huerta and Lilja: where a CPU's pipeline slots go, before and after a change."""
