# The 1,319 test problems of GSM8K (Cobbe et al., "Training Verifiers to Solve Math Word Problems",
# 2021; copyright OpenAI, MIT licence).
name: gsm8k
url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
