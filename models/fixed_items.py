"""Scaling one country with item parameters fixed to published values: Table A1 of Robitzsch (2022)."""

import bayesirt as bi

published = bi.published("robitzsch-2022-tableA1").rename(columns={"a_2PL": "slope", "b_2PL": "difficulty"})
effects = bi.Effects(dif=0, position=0, missing=0, asymmetry=False)
twin = bi.simulate_pisa2018(students=20_000, countries=4, effects=effects)
albania = twin.assessment(exclude=["AUS", "AUT", "BEL"])

# With one country and fixed items, points are 500 + 100 x ability on the published metric.
tree = bi.fit(albania, bi.Spec(dif="none"), method="ml", fixed_items=published[["item", "slope", "difficulty"]])

if __name__ == "__main__":
    print("Simulated data", tree["summary"].to_dataset().to_dataframe().head(4), sep="\n")
