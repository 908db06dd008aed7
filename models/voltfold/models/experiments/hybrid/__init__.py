"""The experiments of "Improving Generalization with Physical Equations" (Wehenkel and others)."""
